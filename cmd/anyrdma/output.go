package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
)

// report is a command's result. Its JSON field names are kept for good.
type report interface{ writeText(io.Writer) }

func emit(w io.Writer, r report, asJSON bool) error {
	var text strings.Builder
	if asJSON {
		encoder := json.NewEncoder(&text)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(r); err != nil {
			return err
		}
	} else {
		r.writeText(&text)
	}
	_, err := io.WriteString(w, text.String())
	return err
}

// writeTable aligns rows, and shows an empty cell as a dash.
func writeTable(w io.Writer, rows [][]string) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			if cell == "" {
				row[i] = "-"
			}
		}
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	table.Flush()
}

// writeSections writes each table that has more than its heading, after a blank line.
func writeSections(w io.Writer, tables ...[][]string) {
	for _, table := range tables {
		if len(table) > 1 {
			fmt.Fprintln(w)
			writeTable(w, table)
		}
	}
}

// unlessZero formats a value, and gives "" for one that is not known.
func unlessZero[T comparable](format string, value T) string {
	var zero T
	if value == zero {
		return ""
	}
	return fmt.Sprintf(format, value)
}

// mapAll never returns nil, so that an empty list is [] in JSON.
func mapAll[From, To any](values []From, change func(From) To) []To {
	changed := make([]To, len(values))
	for i, value := range values {
		changed[i] = change(value)
	}
	return changed
}
