"""Every setting, declared once with its type, default and help. Nothing heavy is imported."""
