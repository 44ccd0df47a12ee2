-- @description Products to buy more of
-- @input counted

SELECT sku, product, reorder_at * 3 - on_hand AS to_order
FROM {{ counted }}
WHERE on_hand < reorder_at;
