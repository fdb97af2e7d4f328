"""CPC on a grid, SimCLR, MoCo and Deep InfoMax: four objectives on one fit."""
