"""Self-contained HTML reports, written from a run's or a sweep's folder alone."""

from server_app.report.run import write_report

__all__ = ["write_report"]
