"""The code that prepares inputs, runs processes, and summarizes measurements."""
