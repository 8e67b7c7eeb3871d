CREATE INDEX memories_by_term ON memories USING gin (array_to_tsvector(string_to_array(terms, ' ')));
