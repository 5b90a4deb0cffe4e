"""The client of the HTTP service, and the messages that both sides share."""
