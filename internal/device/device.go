// Package device reads what RDMA devices a machine has, and judges whether
// they can be used. It builds on rdmamap and takes from sysfs what that lacks.
// One odd device or file never hides the others: what cannot be read is zero.
package device

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/Mellanox/rdmamap"

	"github.com/anyrdma/anyrdma/internal/cgo"
)

// Host is a machine, or a copy of one's sysfs. Its methods are safe for concurrent use.
type Host struct {
	// Sysfs stands for /sys.
	Sysfs string
	// Nodes stands for /dev/infiniband. If empty, device nodes are not checked.
	Nodes string
	// Providers lists the devices that libibverbs can drive. If nil, libraries are not checked.
	Providers func() ([]cgo.Device, error)
}

const liveSysfs = "/sys"

// Local is the machine that this process runs on.
var Local = Host{Sysfs: liveSysfs, Nodes: "/dev/infiniband", Providers: func() ([]cgo.Device, error) {
	lib, err := cgo.Default()
	if err != nil {
		return nil, err
	}
	return lib.Devices()
}}

// Device is one entry of /sys/class/infiniband.
type Device struct {
	Name, Driver, Firmware, Board, GUID, PCI string
	// NUMANode is -1 if unknown.
	NUMANode int
	// VerbsNode is the name of the character device, such as uverbs0.
	VerbsNode string
	Ports     []Port

	nodeType string
	// unreadable is why the entry cannot be followed.
	unreadable error
}

// Depth is how many slots of each GID table to read.
type Depth int

// A table has up to 1,024 slots, each a file, and is filled from the front.
const (
	FirstGIDs Depth = 16
	AllGIDs   Depth = 1 << 16
)

// Devices lists the devices in the order of their names. It loads no library.
func (h Host) Devices(depth Depth) []Device {
	names := h.deviceNames()
	if len(names) == 0 {
		return nil
	}
	links := h.readLinks()
	devices := make([]Device, len(names))
	for i, name := range names {
		devices[i] = h.readDevice(name, depth, links)
	}
	return devices
}

func (h Host) deviceNames() []string {
	// rdmamap lists only symbolic links, and a copied tree may hold directories.
	entries, _ := os.ReadDir(h.class("infiniband"))
	if len(entries) == 0 {
		return nil
	}
	names := inSysfs(h, rdmamap.GetRdmaDeviceList)
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	slices.SortFunc(names, compareNames)
	return names
}

var pciAddress = regexp.MustCompile(`^[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]$`)

func (h Host) readDevice(name string, depth Depth, links linkTable) Device {
	d := Device{Name: name, NUMANode: -1}
	dir, err := filepath.EvalSymlinks(h.class("infiniband", name))
	if err == nil {
		_, err = os.Stat(filepath.Join(dir, "ports"))
	}
	if err != nil {
		d.unreadable = err
		return d
	}
	d.Firmware, d.Board = readText(dir, "fw_ver"), readText(dir, "board_id")
	d.GUID, d.nodeType = readText(dir, "node_guid"), readText(dir, "node_type")
	d.Driver = linkName(dir, "device", "driver")
	d.PCI, d.NUMANode = readPCI(dir)
	for _, node := range inSysfs(h, func() []string { return rdmamap.GetRdmaCharDevices(name) }) {
		if base := filepath.Base(node); strings.HasPrefix(base, rdmamap.RdmaUverbsFilxPrefix) {
			d.VerbsNode = base
		}
	}
	for _, number := range sortedNumbers(inSysfs(h, func() []string { return rdmamap.GetPorts(name) })) {
		d.Ports = append(d.Ports, readPort(dir, d.nodeType, number, depth, links))
	}
	return d
}

// readPCI walks up from the parent device, since a subfunction's is not itself on the PCI bus.
func readPCI(deviceDir string) (address string, numaNode int) {
	dir, err := filepath.EvalSymlinks(filepath.Join(deviceDir, "device"))
	if err != nil {
		return "", -1
	}
	for parent := dir; parent != filepath.Dir(parent); parent = filepath.Dir(parent) {
		if pciAddress.MatchString(filepath.Base(parent)) {
			return filepath.Base(parent), readInt(-1, parent, "numa_node")
		}
	}
	return ueventValue(dir, "PCI_SLOT_NAME"), readInt(-1, dir, "numa_node")
}

// compareNames puts mlx5_2 before mlx5_10.
func compareNames(a, b string) int {
	stemA, stemB := strings.TrimRight(a, "0123456789"), strings.TrimRight(b, "0123456789")
	return cmp.Or(cmp.Compare(stemA, stemB), cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
}

func sortedNumbers(names []string) []int {
	var numbers []int
	for _, name := range names {
		if number, err := strconv.Atoi(name); err == nil && number >= 0 {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return numbers
}
