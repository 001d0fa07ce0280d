/* Loads an hwloc topology, from this machine or from an XML file of bounded size. */
#include "topo/load.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"

#define XML_ADVICE "write one with \"lstopo --of xml FILE\""

/* Ranks may be threads, and hwloc's XML backend sets up libxml2 without a lock. */
static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;

static shc_status fail_to_read(const char *path)
{
    return shc_fail(SHC_ERR_ARGUMENT, "cannot read the topology file \"%s\": %s", path,
                    strerror(errno));
}

static shc_status read_open_file(int file, const char *path, char **text)
{
    struct stat facts;
    if (fstat(file, &facts) != 0) {
        return fail_to_read(path);
    }
    if (!S_ISREG(facts.st_mode)) {
        return shc_fail(SHC_ERR_ARGUMENT, "the topology \"%s\" is not a regular file: " XML_ADVICE,
                        path);
    }
    if (facts.st_size > (off_t)SHC_XML_LIMIT_MIB << 20) {
        return shc_fail(SHC_ERR_ARGUMENT, "the topology file \"%s\" is over the limit of %d MiB",
                        path, SHC_XML_LIMIT_MIB);
    }
    *text = calloc((size_t)facts.st_size + 1, 1);
    if (*text == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for the topology file \"%s\"", path);
    }
    return read(file, *text, (size_t)facts.st_size) < 0 ? fail_to_read(path) : SHC_OK;
}

/* The caller frees `text`, also after a failure. */
static shc_status read_file(const char *path, char **text)
{
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a FIFO must not block us */
    if (file < 0) {
        return fail_to_read(path);
    }
    shc_status status = read_open_file(file, path, text);
    close(file);
    return status;
}

static bool has_text(const char *start, const char *end, const char *text)
{
    return memmem(start, (size_t)(end - start), text, strlen(text)) != NULL;
}

/* hwloc 2.9 crashes on an object that lacks these, as one written by hand easily does. */
static shc_status check_complete_sets(const char *path, const char *xml)
{
    for (const char *tag = xml; (tag = strstr(tag, "<object")) != NULL;) {
        const char *end = strchrnul(tag, '>');
        if ((has_text(tag, end, "cpuset=") && !has_text(tag, end, "complete_cpuset=")) ||
            (has_text(tag, end, "nodeset=") && !has_text(tag, end, "complete_nodeset="))) {
            return shc_fail(SHC_ERR_ARGUMENT,
                            "in the topology file \"%s\", the object at byte %td lacks its "
                            "complete_cpuset or complete_nodeset",
                            path, tag - xml);
        }
        tag = end;
    }
    return SHC_OK;
}

/* "nvml" and the first five start GPU runtimes or reach for a display. "x86" moves the thread to
 * every CPU in turn, and "pci" reads a database of names; "linux" finds all that we need of either.
 */
static void configure(hwloc_topology_t topology, bool asks_nvml)
{
    static const char *const unwanted[] = {"cuda", "opencl", "rsmi", "levelzero",
                                           "gl",   "x86",    "pci"};
    for (size_t at = 0; at < SHC_COUNT_OF(unwanted); at++) {
        /* This fails for a component that is not installed, which is as good. */
        hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST,
                                      unwanted[at]);
    }
    if (!asks_nvml) {
        hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "nvml");
    }
    hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
    hwloc_topology_set_cache_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
    hwloc_topology_set_type_filter(topology, HWLOC_OBJ_L3CACHE, HWLOC_TYPE_FILTER_KEEP_ALL);
    hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
}

static shc_status discover(const char *xml_path, const char *xml, bool asks_nvml,
                           hwloc_topology_t *topology)
{
    if (hwloc_topology_init(topology) != 0) {
        return shc_fail(SHC_ERR_SYSTEM, "hwloc cannot start: %s", strerror(errno));
    }
    configure(*topology, asks_nvml);
    shc_status status = SHC_OK;
    if (xml == NULL) {
        if (hwloc_topology_load(*topology) != 0) {
            status = shc_fail(SHC_ERR_SYSTEM,
                              "hwloc cannot read this machine (%s): set SHC_TOPOLOGY to an XML "
                              "file that describes it",
                              strerror(errno));
        }
    } else if (hwloc_topology_set_xmlbuffer(*topology, xml, (int)strlen(xml) + 1) != 0 ||
               hwloc_topology_load(*topology) != 0) {
        status = shc_fail(SHC_ERR_ARGUMENT,
                          "\"%s\" is not a topology that this hwloc can read: " XML_ADVICE
                          ", or set HWLOC_XML_VERBOSE=1 to see what is wrong",
                          xml_path);
    }
    if (status != SHC_OK) {
        hwloc_topology_destroy(*topology);
    }
    return status;
}

shc_status shc_topology_load(const char *xml_path, bool asks_nvml, hwloc_topology_t *topology)
{
    char *xml = NULL;
    shc_status status = xml_path[0] != '\0' ? read_file(xml_path, &xml) : SHC_OK;
    if (status == SHC_OK && xml != NULL) {
        status = check_complete_sets(xml_path, xml);
    }
    if (status == SHC_OK) {
        pthread_mutex_lock(&loading);
        status = discover(xml_path, xml, asks_nvml, topology);
        pthread_mutex_unlock(&loading);
    }
    free(xml);
    return status;
}
