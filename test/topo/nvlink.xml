<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x3" complete_nodeset="0x3" allowed_cpuset="0x3" allowed_nodeset="0x3">
    <info name="Description" value="No such machine exists. Each of 2 NUMA nodes has a PCI switch with 2 GPUs and a NIC, and a third GPU on its host bridge. Double NVLinks make the cycle 0 2 1 4 5 3, and a single one joins 0 and 1."/>
    <object type="Package" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1">
      <object type="NUMANode" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1" local_memory="17179869184"/>
      <object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[20-22]">
        <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[21-21]" pci_busid="0000:20:00.0" pci_type="0604 [1000:c010] [0000:0000] 00" pci_link_speed="16">
          <object type="PCIDev" pci_busid="0000:21:00.0" pci_type="0302 [10de:0000] [0000:0000] 00" pci_link_speed="16">
            <object type="OSDev" gp_index="100" name="nvml0" osdev_type="5"/>
          </object>
          <object type="PCIDev" pci_busid="0000:21:01.0" pci_type="0302 [10de:0000] [0000:0000] 00" pci_link_speed="16">
            <object type="OSDev" gp_index="200" name="nvml1" osdev_type="5"/>
          </object>
          <object type="PCIDev" pci_busid="0000:21:02.0" pci_type="0200 [8086:0000] [0000:0000] 00" pci_link_speed="4">
            <object type="OSDev" name="eth0" osdev_type="2"/>
          </object>
        </object>
        <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[22-22]" pci_busid="0000:20:01.0" pci_type="0604 [1000:c010] [0000:0000] 00" pci_link_speed="16">
          <object type="PCIDev" pci_busid="0000:22:00.0" pci_type="0302 [10de:0000] [0000:0000] 00" pci_link_speed="16">
            <object type="OSDev" gp_index="300" name="nvml2" osdev_type="5"/>
          </object>
        </object>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2">
      <object type="NUMANode" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2" local_memory="17179869184"/>
      <object type="PU" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[a0-a2]">
        <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[a1-a1]" pci_busid="0000:a0:00.0" pci_type="0604 [1000:c010] [0000:0000] 00" pci_link_speed="16">
          <object type="PCIDev" pci_busid="0000:a1:00.0" pci_type="0302 [10de:0000] [0000:0000] 00" pci_link_speed="16">
            <object type="OSDev" gp_index="400" name="nvml3" osdev_type="5"/>
          </object>
          <object type="PCIDev" pci_busid="0000:a1:01.0" pci_type="0302 [10de:0000] [0000:0000] 00" pci_link_speed="16">
            <object type="OSDev" gp_index="500" name="nvml4" osdev_type="5"/>
          </object>
          <object type="PCIDev" pci_busid="0000:a1:02.0" pci_type="0200 [8086:0000] [0000:0000] 00" pci_link_speed="4">
            <object type="OSDev" name="eth1" osdev_type="2"/>
          </object>
        </object>
        <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[a2-a2]" pci_busid="0000:a0:01.0" pci_type="0604 [1000:c010] [0000:0000] 00" pci_link_speed="16">
          <object type="PCIDev" pci_busid="0000:a2:00.0" pci_type="0302 [10de:0000] [0000:0000] 00" pci_link_speed="16">
            <object type="OSDev" gp_index="600" name="nvml5" osdev_type="5"/>
          </object>
        </object>
      </object>
    </object>
  </object>
  <distances2hetero nbobjs="6" kind="25" name="NVLinkBandwidth">
    <indexes length="60">OSDev:100 OSDev:200 OSDev:300 OSDev:400 OSDev:500 OSDev:600 </indexes>
    <u64values length="30">1000000 25000 50000 50000 0 0 </u64values>
    <u64values length="30">25000 1000000 50000 0 50000 0 </u64values>
    <u64values length="26">50000 50000 1000000 0 0 0 </u64values>
    <u64values length="26">50000 0 0 1000000 0 50000 </u64values>
    <u64values length="26">0 50000 0 0 1000000 50000 </u64values>
    <u64values length="26">0 0 0 50000 50000 1000000 </u64values>
  </distances2hetero>
</topology>
