//go:build gc && !purego

#include "textflag.h"

// FOLD moves sum forward by the distance that Z4 stands for, and adds next.
#define FOLD(sum, next) \
	VPCLMULQDQ $0x00, Z4, sum, Z5  \
	VPCLMULQDQ $0x11, Z4, sum, sum \
	VPTERNLOGQ $0x96, next, Z5, sum

// func fold(state uint32, blocks []byte, factors *[2][2]uint64) uint32
TEXT ·fold(SB), NOSPLIT, $64-44
	MOVL state+0(FP), AX
	MOVQ blocks_base+8(FP), SI
	MOVQ blocks_len+16(FP), CX
	MOVQ factors+32(FP), DX

	// Four sums hide the multiplier's latency.
	VMOVD           AX, X0
	VPXORQ          (SI), Z0, Z0
	VMOVDQU64       64(SI), Z1
	VMOVDQU64       128(SI), Z2
	VMOVDQU64       192(SI), Z3
	VBROADCASTI32X4 (DX), Z4
	JMP             next

block:
	ADDQ $256, SI
	FOLD(Z0, (SI))
	FOLD(Z1, 64(SI))
	FOLD(Z2, 128(SI))
	FOLD(Z3, 192(SI))

next:
	SUBQ $256, CX
	JG   block

	VBROADCASTI32X4 16(DX), Z4
	FOLD(Z0, Z1)
	FOLD(Z0, Z2)
	FOLD(Z0, Z3)

	// These 64 bytes have the same remainder as all the blocks.
	VMOVDQU64 Z0, (SP)
	VZEROUPPER
	XORL      AX, AX
	XORL      CX, CX

word:
	CRC32Q (SP)(CX*8), AX
	INCL   CX
	CMPL   CX, $8
	JL     word

	MOVL AX, ret+40(FP)
	RET
