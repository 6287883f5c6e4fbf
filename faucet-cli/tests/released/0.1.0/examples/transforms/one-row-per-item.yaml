# Turns nested orders into flat, typed rows for a table: one for each item.
version: 1
name: one-row-per-item
pipeline:
  source: {type: file, config: {path: orders.jsonl}}
  transforms:
    - {type: explode, config: {path: items, prefix: item}}
    - type: project
      config:
        fields:
          order_id: {path: orderId, type: int}
          customer: {path: customer.name, type: string}
          sku: {path: item_sku, type: string}
          count: {path: item_count, type: int, default: 1}
          price: {path: item_price, type: float}
  sink: {type: stdout}
