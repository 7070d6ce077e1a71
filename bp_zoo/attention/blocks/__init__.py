"""One block to a file, with its formula, paper, options and placement. Every file here is registered."""
