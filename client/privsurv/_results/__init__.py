"""Result objects, with conversions to text, HTML, data frames, CSV and figures."""
