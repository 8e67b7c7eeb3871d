openapi: 3.0.3
info: {title: Shop, version: "1"}
security:
  - customer: []
paths:
  /orders/export:
    get:
      operationId: export_orders
  /orders/{order_id}:
    parameters:
      - $ref: "#/components/parameters/OrderId"
    get:
      operationId: get_order
      summary: Delivery status of one order (订单状态).
      parameters:
        - {name: country, in: query, schema: {type: string, enum: [no, se]}}
        - {name: since, in: query, schema: {type: string, format: date, default: 2026-01-31}}
        - {name: X-Note, in: header, schema: {type: string}}
    delete:
      summary: Remove an order.
  /orders/{order_id}/refunds:
    post:
      operationId: refund
      summary: Refund an order.
      parameters:
        - $ref: "#/components/parameters/OrderId"
      requestBody:
        required: true
        content:
          application/json:
            schema:
              allOf:
                - $ref: "#/components/schemas/Money"
                - required: [reason]
                  properties:
                    reason: {type: string, enum: [late, broken], nullable: true}
components:
  securitySchemes:
    customer: {type: http, scheme: bearer}
  parameters:
    OrderId: {name: order_id, in: path, required: true, description: As on the receipt., schema: {type: string}}
  schemas:
    Money:
      type: object
      required: [id, amount]
      properties:
        id: {type: string, readOnly: true}
        amount: {type: number, minimum: 0, exclusiveMinimum: true, example: 9.5}
