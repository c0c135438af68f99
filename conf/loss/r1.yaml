name: r1
penalty_weight: 1.0
