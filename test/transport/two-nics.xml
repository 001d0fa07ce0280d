<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x00000003" complete_cpuset="0x00000003" nodeset="0x00000001" complete_nodeset="0x00000001" allowed_cpuset="0x00000003" allowed_nodeset="0x00000001">
    <info name="Description" value="A made-up machine with the two interfaces of a test host."/>
    <object type="NUMANode" os_index="0" cpuset="0x00000003" complete_cpuset="0x00000003" nodeset="0x00000001" complete_nodeset="0x00000001" local_memory="17179869184"/>
    <object type="PU" os_index="0" cpuset="0x00000001" complete_cpuset="0x00000001" nodeset="0x00000001" complete_nodeset="0x00000001"/>
    <object type="PU" os_index="1" cpuset="0x00000002" complete_cpuset="0x00000002" nodeset="0x00000001" complete_nodeset="0x00000001"/>
    <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[00-00]">
      <object type="PCIDev" pci_busid="0000:00:01.0" pci_type="0200 [8086:0000] [0000:0000] 00" pci_link_speed="4">
        <object type="OSDev" name="eth0" osdev_type="2"/>
      </object>
      <object type="PCIDev" pci_busid="0000:00:02.0" pci_type="0200 [8086:0000] [0000:0000] 00" pci_link_speed="4">
        <object type="OSDev" name="eth1" osdev_type="2"/>
      </object>
    </object>
  </object>
</topology>
