"""Finding items that are copies or near-copies, so that a split can keep them on one side.

Each kind of data turns an item into keys that survive editing, and has a check for a pair.
`matching` does the rest.
"""
