package soft

import "github.com/anyrdma/anyrdma/endpoint"

// span is the local memory of an operation, used up from the front.
type span struct {
	parts [][]byte // none is empty
	first int      // the parts before it are used up
	size  int
	done  int
}

// spanStore returns a function that hands out count spans of the given width from one allocation.
func spanStore(count, width int) func() span {
	store := make([][]byte, count*width)
	return func() span {
		s := span{parts: store[:0:width]}
		store = store[width:]
		return s
	}
}

func (s *span) reset() { s.parts, s.first, s.size, s.done = s.parts[:0], 0, 0, 0 }

func (s *span) set(local *endpoint.Segment, more []endpoint.Segment) {
	s.reset()
	s.add(local.Bytes)
	for i := range more {
		s.add(more[i].Bytes)
	}
}

func (s *span) setParts(parts [][]byte) {
	s.release()
	s.reset()
	for _, part := range parts {
		s.add(part)
	}
}

func (s *span) add(part []byte) {
	if len(part) > 0 {
		s.parts = append(s.parts, part)
		s.size += len(part)
	}
}

func (s *span) left() int { return s.size - s.done }

// take uses up and returns at most n contiguous bytes. Some must be left.
func (s *span) take(n int) []byte {
	part := s.parts[s.first]
	if n < len(part) {
		part, s.parts[s.first] = part[:n], part[n:]
	} else {
		s.first++
	}
	s.done += len(part)
	return part
}

// fill copies data, which must fit, to the front.
func (s *span) fill(data []byte) {
	for len(data) > 0 {
		data = data[copy(s.take(len(data)), data):]
	}
}

// contiguous reports whether the n bytes that follow the next skip bytes lie in one part.
func (s *span) contiguous(skip, n int) bool {
	for _, part := range s.parts[s.first:] {
		if skip < len(part) {
			return n <= len(part)-skip
		}
		skip -= len(part)
	}
	return false
}

// release lets go of the caller's memory.
func (s *span) release() { clear(s.parts) }
