# Sets bad payments aside, drops repeats, adds the customer, and makes one array for each tier.
version: 1
name: check-enrich-and-batch
pipeline:
  source: {type: file, config: {path: payments.jsonl}}
  transforms:
    - type: validate
      config:
        schema:
          type: object
          required: [id, customer_id, amount]
          properties: {amount: {type: number, minimum: 0}}
    - {type: dedupe, config: {key: id}}
    - type: lookup
      config:
        key: customer_id
        into: customer
        from: {type: file, config: {path: customers.csv, key: id}}
    - {type: batch, config: {key: customer.tier, count: 500}}
  sink: {type: stdout}
  dlq: {sink: {type: file, config: {path: out/dead.jsonl}}}
