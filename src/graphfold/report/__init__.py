"""What a run did, as data and for people."""
