module withy/benches

go 1.25
