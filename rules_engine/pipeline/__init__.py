"""The steps from a received span to a recorded score, and the questions that users ask about them."""
