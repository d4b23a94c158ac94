"""`glassboost devices`: what the `device` parameter can name on this machine."""

from glassboost.cli.messages import show


def devices() -> None:
    """List the devices that can train, and say why CUDA or OpenCL has none."""
    from glassboost.foundation.threads import thread_count
    from glassboost.grow.gpu.device import in_gibibytes
    from glassboost.grow.gpu.discovery import survey

    found, reasons = survey()
    show(f"{'cpu':<10}{thread_count(0)} threads")
    for each in found:
        fault = f"; unusable, as it lacks {' and '.join(each.lacks)}" if each.lacks else ""
        show(f"{each.name:<10}{each.title} ({each.kind}, {in_gibibytes(each.memory_bytes)}){fault}")
    for runtime, reason in reasons.items():
        show(f"{runtime:<10}none. {reason}")
