"""The expression store: all that the machine and the prover share."""
