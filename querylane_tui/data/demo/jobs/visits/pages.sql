-- @description Made-up visits to each page on the run date
SELECT
    {{ run_date }} AS day,
    page,
    usual + (dayofyear({{ run_date }}) * 37 + usual) % 60 AS visits
FROM (VALUES ('home', 400), ('beans', 150), ('cart', 45)) AS pages(page, usual);
