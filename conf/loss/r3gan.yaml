name: r3gan
penalty_weight: 1.0
