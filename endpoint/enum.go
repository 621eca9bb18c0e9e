package endpoint

import (
	"fmt"
	"strings"
)

func enumName[E ~uint8](value E, kind string, names []string) string {
	if int(value) < len(names) {
		return names[value]
	}
	return fmt.Sprintf("%s(%d)", kind, uint8(value))
}

// flagNames joins the names of the set bits, lowest first.
func flagNames[F ~uint16](value F, names ...string) string {
	if value == 0 {
		return "none"
	}
	var set []string
	for bit, name := range names {
		if value&(1<<bit) != 0 {
			set = append(set, name)
		}
	}
	if rest := value >> len(names) << len(names); rest != 0 {
		set = append(set, fmt.Sprintf("%#x", uint16(rest)))
	}
	return strings.Join(set, "|")
}
