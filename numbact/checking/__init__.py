"""gradcheck: probes, differences, verdicts and the report."""
