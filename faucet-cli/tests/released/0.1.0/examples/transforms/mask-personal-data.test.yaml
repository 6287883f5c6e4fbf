# Run with: faucet test mask-personal-data.test.yaml
tests:
  - name: no personal value is left
    config: mask-personal-data.yaml
    input:
      - {orderId: 1, customer: {name: Ana, email: ana@example.com, card: "4111111111111111"}}
    expect:
      records:
        - orderId: 1
          customer:
            email: 39dd83dc445703db94301ebf614b1fbacde99bfd1b4165252a3a7a17e068c550
            card: "***"
  - name: cards are found at any depth
    config: mask-personal-data.yaml
    input:
      - {orderId: 2, payments: [{card: "4111111111111111"}, {cash: 5.10}]}
    expect:
      records:
        - {orderId: 2, payments: [{card: "***"}, {cash: 5.10}]}
