"""Random programs, run plain and decorated. The long mode: `cd tests; python -m generator -h`."""
