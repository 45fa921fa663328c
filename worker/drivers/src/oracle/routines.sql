-- The lines of the code that has one of these names, and the names behind synonyms. Code that cannot be followed counts
-- as wrapped: another schema's hides its packages' bodies, and whatever it calls.
WITH code AS (
  SELECT owner, object_name FROM SYS.ALL_OBJECTS
  WHERE object_type IN ('PROCEDURE', 'FUNCTION', 'PACKAGE', 'TYPE') AND oracle_maintained = 'N'
    AND UPPER(object_name) IN ({names}))
SELECT text FROM SYS.USER_SOURCE WHERE name IN (SELECT object_name FROM code)
UNION ALL SELECT 'WRAPPED' FROM code WHERE owner <> USER
UNION ALL SELECT NVL2(db_link, 'WRAPPED', table_name) FROM SYS.ALL_SYNONYMS WHERE UPPER(synonym_name) IN ({names})
