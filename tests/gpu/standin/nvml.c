/* A stand-in for NVIDIA's management library, which UCX links, and can do without. */
#define NOT_SUPPORTED 3

int nvmlInit_v2(void);
const char *nvmlErrorString(int result);

int nvmlInit_v2(void)
{
	return NOT_SUPPORTED;
}

const char *nvmlErrorString(int result)
{
	(void)result;
	return "the stand-in has no NVML";
}
