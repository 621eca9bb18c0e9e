package ibta

import (
	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/internal/verbs"
)

// rejects maps the reason in a REJ message. 34 is not assigned.
var rejects = verbs.Table[endpoint.Cause]{Space: "ib_cm_rej_reason"}.
	Add(1, "IB_CM_REJ_NO_QP", endpoint.CauseNoResources).
	Add(2, "IB_CM_REJ_NO_EEC", endpoint.CauseNoResources).
	Add(3, "IB_CM_REJ_NO_RESOURCES", endpoint.CauseNoResources).
	Add(4, "IB_CM_REJ_TIMEOUT", endpoint.CauseTimedOut).
	Add(5, "IB_CM_REJ_UNSUPPORTED", endpoint.CauseIncompatible).
	Add(6, "IB_CM_REJ_INVALID_COMM_ID", endpoint.CauseProtocolError).
	Add(7, "IB_CM_REJ_INVALID_COMM_INSTANCE", endpoint.CauseProtocolError).
	Add(8, "IB_CM_REJ_INVALID_SERVICE_ID", endpoint.CauseRefused).
	Add(9, "IB_CM_REJ_INVALID_TRANSPORT_TYPE", endpoint.CauseIncompatible).
	Add(10, "IB_CM_REJ_STALE_CONN", endpoint.CauseConnectionLost).
	Add(11, "IB_CM_REJ_RDC_NOT_EXIST", endpoint.CauseIncompatible).
	Add(12, "IB_CM_REJ_INVALID_GID", endpoint.CauseUnreachable).
	Add(13, "IB_CM_REJ_INVALID_LID", endpoint.CauseUnreachable).
	Add(14, "IB_CM_REJ_INVALID_SL", endpoint.CauseIncompatible).
	Add(15, "IB_CM_REJ_INVALID_TRAFFIC_CLASS", endpoint.CauseIncompatible).
	Add(16, "IB_CM_REJ_INVALID_HOP_LIMIT", endpoint.CauseIncompatible).
	Add(17, "IB_CM_REJ_INVALID_PACKET_RATE", endpoint.CauseIncompatible).
	Add(18, "IB_CM_REJ_INVALID_ALT_GID", endpoint.CauseIncompatible).
	Add(19, "IB_CM_REJ_INVALID_ALT_LID", endpoint.CauseIncompatible).
	Add(20, "IB_CM_REJ_INVALID_ALT_SL", endpoint.CauseIncompatible).
	Add(21, "IB_CM_REJ_INVALID_ALT_TRAFFIC_CLASS", endpoint.CauseIncompatible).
	Add(22, "IB_CM_REJ_INVALID_ALT_HOP_LIMIT", endpoint.CauseIncompatible).
	Add(23, "IB_CM_REJ_INVALID_ALT_PACKET_RATE", endpoint.CauseIncompatible).
	Add(24, "IB_CM_REJ_PORT_CM_REDIRECT", endpoint.CauseUnreachable).
	Add(25, "IB_CM_REJ_PORT_REDIRECT", endpoint.CauseUnreachable).
	Add(26, "IB_CM_REJ_INVALID_MTU", endpoint.CauseIncompatible).
	Add(27, "IB_CM_REJ_INSUFFICIENT_RESP_RESOURCES", endpoint.CauseIncompatible).
	Add(28, "IB_CM_REJ_CONSUMER_DEFINED", endpoint.CauseRejected).
	Add(29, "IB_CM_REJ_INVALID_RNR_RETRY", endpoint.CauseIncompatible).
	Add(30, "IB_CM_REJ_DUPLICATE_LOCAL_COMM_ID", endpoint.CauseProtocolError).
	Add(31, "IB_CM_REJ_INVALID_CLASS_VERSION", endpoint.CauseIncompatible).
	Add(32, "IB_CM_REJ_INVALID_FLOW_LABEL", endpoint.CauseIncompatible).
	Add(33, "IB_CM_REJ_INVALID_ALT_FLOW_LABEL", endpoint.CauseIncompatible).
	Add(35, "IB_CM_REJ_VENDOR_OPTION_NOT_SUPPORTED", endpoint.CauseIncompatible)
