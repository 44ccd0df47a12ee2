-- @description Revenue and refunds by day
-- @input sales
-- @input refunded

SELECT placed AS day, coalesce(revenue, 0) AS revenue, coalesce(refunds, 0) AS refunds
FROM (SELECT placed, sum(amount) AS revenue FROM {{ sales }} GROUP BY placed)
FULL JOIN (SELECT placed, sum(amount) AS refunds FROM {{ refunded }} GROUP BY placed) USING (placed)
ORDER BY day;
