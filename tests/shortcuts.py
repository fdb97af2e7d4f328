"""Constants that tests make smaller, in their own process or in those that they start."""

from pkgutil import resolve_name

# For tests that don't look at a fit's verdict, or at a probe's last digits.
HASTY = {
    "cpc.verdict.JUDGED_FRAMES": 512,
    "cpc.verdict.LINEAR_FRAMES": 512,
    "cpc.recipe.MONITORED_FRAMES": 512,
    "cpc.recipe.VALIDATION_FRAMES": 512,
    "monitoring.reference.CANDIDATES": 256,
    "monitoring.signs.STEPS": 2,
    "monitoring.signs.MAX_SHAPES": 128,
    "monitoring.calibration.FOLDS": 2,
    "labelling.validation.CURVE_SIZES": (2,),
    "labelling.validation.CURVE_DRAWS": 2,
    "evaluation.linear.MAX_ITERATIONS": 10,
}
# For tests that ask only whether the work runs.
SKETCHY = HASTY | {
    "evaluation.linear.MAX_ITERATIONS": 1,
    "data.series.logs.PIECES": 8,
    "cpc.recipe.SCALING_FRAMES": 1024,
    "nce.information.critics.STEPS": 3,
    "nce.information.critics.FOLDS": 3,
    "methods.agent.recipe.ROLLOUT": 32,
    "methods.agent.recipe.FIRST_PLAY": 64,
    "nce.density.energy.MIN_Z_SAMPLES": 256,
    "nce.density.energy.MAX_Z_SAMPLES": 256,
    "nce.density.model.VALIDATION_ROWS": 64,
    "nce.density.model.SHOWN_SAMPLES": 64,
}
# Limits that only large inputs reach, made small so that small inputs take the same ways.
LIMITS = {
    "logs in memory": {"data.series.indexing.MEMORY_BYTES": 10_000},
    "pieces of tables": {"data.tables.reading.PIECE_BYTES": 9000},
}


def take(shortcuts, assign=setattr):
    # All are imported first, or a module that imports a constant would keep the short one.
    modules = [resolve_name(f"ncekit.{name.rpartition('.')[0]}") for name in shortcuts]
    for module, (name, value) in zip(modules, shortcuts.items(), strict=True):
        assign(module, name.rpartition(".")[2], value)


def plain_reports(assign=setattr):
    """Charts are drawn but not turned into SVG, a map is two columns, and previews sound rough."""
    from matplotlib.figure import Figure
    from sklearn.manifold import TSNE

    def blank(figure, file, *, save=Figure.savefig, **options):
        return (
            file.write("<svg></svg>") if hasattr(file, "write") else save(figure, file, **options)
        )

    assign(Figure, "savefig", blank)
    assign(TSNE, "fit_transform", lambda _, x: x[:, :2])
    take({"outputs.report.previews.PLAYED_RATE": 8000}, assign)
