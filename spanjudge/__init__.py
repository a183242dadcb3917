"""The Python interface of spanjudge."""
