"""Sensor series: from tables, cases and arrays to rows in time order, and then to a steady rate."""
