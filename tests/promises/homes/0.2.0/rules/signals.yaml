strategies: {mine: {}}
