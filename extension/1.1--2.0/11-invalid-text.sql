-- An error of 1.1 could quote bytes that are not valid in the database's encoding. A dump with such
-- a text does not restore, so each of those bytes becomes \xNN.

-- Every built-in way from text to bytea checks or converts the encoding.
CREATE FUNCTION datahub.bytes_of(text) RETURNS bytea LANGUAGE internal STRICT AS 'byteasend';

CREATE FUNCTION datahub.text_if_valid(bytes bytea) RETURNS text LANGUAGE plpgsql STRICT
AS $$
BEGIN
    RETURN convert_from(bytes, getdatabaseencoding());
EXCEPTION WHEN character_not_in_repertoire THEN
    RETURN NULL;
END
$$;

-- NULL if there is nothing to repair.
CREATE FUNCTION datahub.repaired(stored text) RETURNS text LANGUAGE plpgsql STRICT
AS $$
DECLARE
    bytes bytea := datahub.bytes_of(stored);
    start integer := 1;
    piece text;
    pieces text[] := '{}';
BEGIN
    IF datahub.text_if_valid(bytes) IS NOT NULL THEN
        RETURN NULL;
    END IF;
    WHILE start <= length(bytes) LOOP
        -- No encoding has a character of more than four bytes.
        FOR width IN 1..4 LOOP
            piece := datahub.text_if_valid(substr(bytes, start, width));
            EXIT WHEN piece IS NOT NULL;
        END LOOP;
        pieces := pieces || COALESCE(piece, E'\\x' || encode(substr(bytes, start, 1), 'hex'));
        start := start + COALESCE(octet_length(piece), 1);
    END LOOP;
    RETURN array_to_string(pieces, '');
END
$$;

UPDATE datahub.rejected_records SET message = datahub.repaired(message)
WHERE datahub.repaired(message) IS NOT NULL;

UPDATE datahub.sync_states SET last_error = datahub.repaired(last_error)
WHERE datahub.repaired(last_error) IS NOT NULL;

UPDATE datahub.sync_warnings
SET subject = COALESCE(datahub.repaired(subject), subject),
    message = COALESCE(datahub.repaired(message), message),
    hint = COALESCE(datahub.repaired(hint), hint)
WHERE datahub.repaired(subject || ' ' || message || ' ' || COALESCE(hint, '')) IS NOT NULL;

DROP FUNCTION datahub.repaired, datahub.text_if_valid, datahub.bytes_of;
