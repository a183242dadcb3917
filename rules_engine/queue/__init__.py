"""Handing out pending evaluations: the interface, and a back end for each database."""
