"""Reading a report without a language model: clauses, negation, words and stated facts."""
