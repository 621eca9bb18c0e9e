//go:build abi

package cgo_test

import (
	"debug/dwarf"
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anyrdma/anyrdma/internal/verbs"
)

const realHeaders = "#include <infiniband/verbs.h>\n#include <rdma/rdma_cma.h>\n"

// abi is what the C compiler made of some headers.
type abi struct {
	sizes     map[string]int64
	members   map[string]member // by a path such as ibv_send_wr.wr.rdma.rkey
	constants map[string]int64
	enums     map[string][]string
}

type member struct{ offset, size int64 }

func compile(t *testing.T, source string, flags ...string) string {
	t.Helper()
	object := filepath.Join(t.TempDir(), "probe.o")
	cc := exec.CommandContext(t.Context(), "cc", append(flags, "-I.", "-c", "-o", object, "-xc", "-")...)
	cc.Stdin = strings.NewReader(source)
	output, err := cc.CombinedOutput()
	require.NoError(t, err, "this test needs libibverbs-dev and librdmacm-dev:\n%s", output)
	return object
}

func describe(t *testing.T, source string) abi {
	t.Helper()
	file, err := elf.Open(compile(t, source, "-g", "-fno-eliminate-unused-debug-types"))
	require.NoError(t, err)
	defer file.Close()
	data, err := file.DWARF()
	require.NoError(t, err)
	a := abi{map[string]int64{}, map[string]member{}, map[string]int64{}, map[string][]string{}}
	for reader := data.Reader(); ; {
		entry, err := reader.Next()
		require.NoError(t, err)
		if entry == nil {
			return a
		}
		if entry.Tag == dwarf.TagStructType || entry.Tag == dwarf.TagUnionType || entry.Tag == dwarf.TagEnumerationType {
			kind, err := data.Type(entry.Offset)
			require.NoError(t, err)
			a.add(kind)
		}
	}
}

func (a abi) add(kind dwarf.Type) {
	switch kind := kind.(type) {
	case *dwarf.EnumType:
		for _, value := range kind.Val {
			a.constants[value.Name] = value.Val
			a.enums[kind.EnumName] = append(a.enums[kind.EnumName], value.Name)
		}
	case *dwarf.StructType:
		if name := kind.StructName; !kind.Incomplete && (strings.HasPrefix(name, "ibv_") || strings.HasPrefix(name, "rdma_")) {
			a.sizes[name] = kind.ByteSize
			a.addMembers(name, 0, kind)
		}
	}
}

func (a abi) addMembers(path string, offset int64, kind *dwarf.StructType) {
	for _, field := range kind.Field {
		path := strings.TrimSuffix(path+"."+field.Name, ".")
		if inner, ok := field.Type.(*dwarf.StructType); ok {
			a.addMembers(path, offset+field.ByteOffset, inner)
		} else if !strings.HasPrefix(field.Name, "unused_") {
			a.members[path] = member{offset + field.ByteOffset, field.Type.Size()}
		}
	}
}

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(name)
	require.NoError(t, err)
	return string(text)
}

func TestDeclarationsMatchTheRealHeaders(t *testing.T) {
	header := read(t, "abi.h")
	ours, theirs := describe(t, header), describe(t, realHeaders)
	require.Contains(t, ours.members, "ibv_send_wr.bind_mw.bind_info.length")
	for name, size := range ours.sizes {
		// ibv_query_port is given room for the members that later releases add.
		if strings.Contains(header, "struct "+name+" { /* head */") || name == "ibv_port_attr" {
			assert.LessOrEqual(t, size, theirs.sizes[name], name)
		} else {
			assert.Equal(t, theirs.sizes[name], size, name)
		}
	}
	assert.LessOrEqual(t, theirs.sizes["ibv_port_attr"], 2*ours.sizes["ibv_port_attr"])
	assert.Subset(t, theirs.members, ours.members)
	assert.Subset(t, theirs.constants, ours.constants)
	t.Logf("%d structs, %d members, %d constants", len(ours.sizes), len(ours.members), len(ours.constants))
}

func TestGoConstantsMatchTheRealHeaders(t *testing.T) {
	theirs := describe(t, realHeaders)
	declarations := regexp.MustCompile(`(?m)^\t\w+ += (\d+) *(?:// (\S+))?$`).FindAllStringSubmatch(read(t, "constants.go")+read(t, "batch.go"), -1)
	require.NotEmpty(t, declarations)
	for _, declaration := range declarations {
		want, known := theirs.constants[declaration[2]]
		if field, ok := theirs.members["ibv_send_wr."+declaration[2]]; ok {
			want, known = field.offset-theirs.members["ibv_send_wr.wr.rdma.remote_addr"].offset, true
		}
		assert.True(t, known, "%s names nothing in the headers", declaration[0])
		assert.Equal(t, strconv.FormatInt(want, 10), declaration[1], declaration[0])
	}
}

func TestPrototypesMatchTheRealHeaders(t *testing.T) {
	compile(t, realHeaders+`#include "symbols.h"
		#define CHECK(result, name, parameters) result (*check_##name) parameters = (result(*) parameters)name;
		VERBS_SYMBOLS(CHECK) OPTIONAL_VERBS_SYMBOLS(CHECK) CM_SYMBOLS(CHECK)`, "-Werror=cast-function-type")
}

func TestTablesCoverTheRealHeaders(t *testing.T) {
	theirs := describe(t, realHeaders)
	covers(t, theirs, verbs.Statuses)
	covers(t, theirs, verbs.AsyncEvents)
	covers(t, theirs, verbs.ManagerEvents)
}

func covers[T any](t *testing.T, theirs abi, table verbs.Table[T]) {
	t.Helper()
	assert.Len(t, table.Rows, len(theirs.enums[table.Space]), table.Space)
	for _, name := range theirs.enums[table.Space] {
		_, native, _ := table.Lookup(int(theirs.constants[name]))
		assert.Equal(t, name, native.Name)
	}
}
