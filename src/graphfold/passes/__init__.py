"""Steps that see a whole graph or program, and the pipeline that runs them with the rules."""
