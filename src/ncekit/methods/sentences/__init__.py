"""CPC over the sentences of documents."""
