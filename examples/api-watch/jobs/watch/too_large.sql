-- @input payments
-- @param limit: number

SELECT 'Payment ' || id || ' is ' || amount || ', above the limit of ' || {{ limit }} AS text
FROM {{ payments }}
WHERE amount > {{ limit }}
ORDER BY id;
