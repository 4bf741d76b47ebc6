mode: paper
