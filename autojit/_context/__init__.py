"""What every room must recognise: markers, signals, decorated callables, and whose code it is."""
