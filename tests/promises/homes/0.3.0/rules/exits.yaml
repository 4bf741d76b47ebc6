break_even: {after_r: 0.5}
