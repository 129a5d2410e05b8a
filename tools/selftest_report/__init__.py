"""selftest-report.

`files` opens what was collected, `logs` finds the documents in it, and `results` types them. `history` makes
one node of a host's results, `judge` compares the nodes, and `summary` lists what stands out. The rest
show it.
"""
