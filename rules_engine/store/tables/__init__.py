"""The tables. Times are seconds since the epoch, and ids are text unless they only give an order."""
