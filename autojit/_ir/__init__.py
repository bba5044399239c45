"""jaxpr to jaxpr: emit, fold and vectorize. This room knows nothing of Python source or objects."""
