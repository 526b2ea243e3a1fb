/* The subnet administrator's records that urnic uses. Places are in bytes, and masks name fields.
 */
#pragma once

#define CLASS_ADMINISTRATION 0x03
#define ADMINISTRATION_VERSION 2
#define METHOD_DELETE 0x15

/* From the datagram's start. */
#define SA_AT_MASK 48
#define SA_AT_RECORD 56
#define SA_RECORD_SIZE 64

enum sa_record {
	GUID_RECORD = 0x30,
	PATH_RECORD = 0x35,
	MEMBER_RECORD = 0x38,
};

/* An MTU, a rate and a lifetime have a selector in their top two bits. */
#define SELECTOR_EXACTLY 2
#define SELECTOR_SHIFT 6
#define SELECTED_VALUE 0x3f

enum {
	PATH_AT_SERVICE = 0,
	PATH_AT_DGID = 8,
	PATH_AT_SGID = 24,
	PATH_AT_DLID = 40,
	PATH_AT_SLID = 42,
	PATH_AT_FLOW_AND_HOPS = 44,
	PATH_AT_TRAFFIC_CLASS = 48,
	PATH_AT_COUNT = 49,
	PATH_AT_PKEY = 50,
	PATH_AT_SL = 52, /* behind 12 bits of a QoS class */
	PATH_AT_MTU = 54,
	PATH_AT_RATE = 55,
	PATH_AT_LIFETIME = 56,
};

#define PATH_REVERSIBLE 0x80
/* The service, both GIDs, that it is reversible, the count, the P_Key and the QoS class. */
#define PATH_QUESTION 0x780f

enum {
	MEMBER_AT_GROUP = 0,
	MEMBER_AT_PORT = 16,
	MEMBER_AT_QKEY = 32,
	MEMBER_AT_LID = 36,
	MEMBER_AT_CLASS = 39,
	MEMBER_AT_PKEY = 40,
	MEMBER_AT_RATE = 42,
	MEMBER_AT_SL_FLOW_AND_HOPS = 44,
	MEMBER_AT_STATE = 48,
};

#define MEMBER_FULL 1
#define MEMBER_ONLY_SENDS 8
/* Both GIDs, and the kind of membership. */
#define MEMBER_IDENTITY 0x10003
/* What it takes to make a group: the Q_Key, the class, the P_Key, the SL and the flow label. */
#define MEMBER_CREATION 0x30c4

/* The LID and the block, and then the block's first GUID. */
#define GUID_RECORD_PLACE 3U
#define GUID_RECORD_FIRST 16U
