<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x000000ff" complete_cpuset="0x000000ff" nodeset="0x00000003" complete_nodeset="0x00000003" allowed_cpuset="0x000000ff" allowed_nodeset="0x00000003">
    <info name="DMIProductName" value="made-up"/>
    <info name="Description" value="No such machine exists. It has 2 NUMA nodes, each with 2 PCI switches, each with 2 GPUs and 1 NIC. It also has a management port, a console and an NVSwitch."/>
    <object type="Package" os_index="0" cpuset="0x00000055" complete_cpuset="0x00000055" nodeset="0x00000001" complete_nodeset="0x00000001">
      <object type="NUMANode" os_index="0" cpuset="0x00000055" complete_cpuset="0x00000055" nodeset="0x00000001" complete_nodeset="0x00000001" local_memory="274877906944"/>
      <object type="PU" os_index="0" cpuset="0x00000001" complete_cpuset="0x00000001" nodeset="0x00000001" complete_nodeset="0x00000001"/>
      <object type="PU" os_index="2" cpuset="0x00000004" complete_cpuset="0x00000004" nodeset="0x00000001" complete_nodeset="0x00000001"/>
      <object type="PU" os_index="4" cpuset="0x00000010" complete_cpuset="0x00000010" nodeset="0x00000001" complete_nodeset="0x00000001"/>
      <object type="PU" os_index="6" cpuset="0x00000040" complete_cpuset="0x00000040" nodeset="0x00000001" complete_nodeset="0x00000001"/>
      <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[00-7f]">
        <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[10-1f]" pci_busid="0000:00:01.0" pci_type="0604 [1000:c010] [0000:0000] 00" pci_link_speed="31.5">
          <object type="PCIDev" pci_busid="0000:10:01.0" pci_type="0302 [10de:0000] [0000:0000] 00" pci_link_speed="31.5"/>
          <object type="PCIDev" pci_busid="0000:10:02.0" pci_type="0302 [10de:0000] [0000:0000] 00" pci_link_speed="31.5"/>
          <object type="PCIDev" pci_busid="0000:10:03.0" pci_type="0207 [15b3:0000] [0000:0000] 00" pci_link_speed="31.5">
            <object type="OSDev" name="ib0" osdev_type="2"/>
            <object type="OSDev" name="mlx5_0" osdev_type="3">
              <info name="Port1State" value="4"/>
              <info name="Port1Rate" value="200 Gb/sec"/>
            </object>
          </object>
        </object>
        <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[20-2f]" pci_busid="0000:00:02.0" pci_type="0604 [1000:c010] [0000:0000] 00" pci_link_speed="31.5">
          <object type="PCIDev" pci_busid="0000:20:01.0" pci_type="0302 [10de:0000] [0000:0000] 00" pci_link_speed="31.5"/>
          <object type="PCIDev" pci_busid="0000:20:02.0" pci_type="0302 [10de:0000] [0000:0000] 00" pci_link_speed="31.5"/>
          <object type="PCIDev" pci_busid="0000:20:03.0" pci_type="0207 [15b3:0000] [0000:0000] 00" pci_link_speed="31.5">
            <object type="OSDev" name="ib1" osdev_type="2"/>
            <object type="OSDev" name="mlx5_1" osdev_type="3">
              <info name="Port1State" value="4"/>
              <info name="Port1Rate" value="200 Gb/sec"/>
            </object>
          </object>
        </object>
        <object type="PCIDev" pci_busid="0000:00:03.0" pci_type="0200 [8086:1533] [0000:0000] 00" pci_link_speed="0.25">
          <object type="OSDev" name="eno1" osdev_type="2"/>
        </object>
        <object type="PCIDev" pci_busid="0000:00:04.0" pci_type="0300 [1a03:2000] [0000:0000] 00" pci_link_speed="0.25">
          <object type="OSDev" name="card0" osdev_type="1"/>
        </object>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0x000000aa" complete_cpuset="0x000000aa" nodeset="0x00000002" complete_nodeset="0x00000002">
      <object type="NUMANode" os_index="1" cpuset="0x000000aa" complete_cpuset="0x000000aa" nodeset="0x00000002" complete_nodeset="0x00000002" local_memory="274877906944"/>
      <object type="PU" os_index="1" cpuset="0x00000002" complete_cpuset="0x00000002" nodeset="0x00000002" complete_nodeset="0x00000002"/>
      <object type="PU" os_index="3" cpuset="0x00000008" complete_cpuset="0x00000008" nodeset="0x00000002" complete_nodeset="0x00000002"/>
      <object type="PU" os_index="5" cpuset="0x00000020" complete_cpuset="0x00000020" nodeset="0x00000002" complete_nodeset="0x00000002"/>
      <object type="PU" os_index="7" cpuset="0x00000080" complete_cpuset="0x00000080" nodeset="0x00000002" complete_nodeset="0x00000002"/>
      <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[80-ff]">
        <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[90-9f]" pci_busid="0000:80:01.0" pci_type="0604 [1000:c010] [0000:0000] 00" pci_link_speed="31.5">
          <object type="PCIDev" pci_busid="0000:90:01.0" pci_type="0302 [10de:0000] [0000:0000] 00" pci_link_speed="31.5"/>
          <object type="PCIDev" pci_busid="0000:90:02.0" pci_type="0302 [10de:0000] [0000:0000] 00" pci_link_speed="31.5"/>
          <object type="PCIDev" pci_busid="0000:90:03.0" pci_type="0207 [15b3:0000] [0000:0000] 00" pci_link_speed="31.5">
            <object type="OSDev" name="ib2" osdev_type="2"/>
            <object type="OSDev" name="mlx5_2" osdev_type="3">
              <info name="Port1State" value="4"/>
              <info name="Port1Rate" value="200 Gb/sec"/>
            </object>
          </object>
        </object>
        <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[a0-af]" pci_busid="0000:80:02.0" pci_type="0604 [1000:c010] [0000:0000] 00" pci_link_speed="31.5">
          <object type="PCIDev" pci_busid="0000:a0:01.0" pci_type="0302 [10de:0000] [0000:0000] 00" pci_link_speed="31.5"/>
          <object type="PCIDev" pci_busid="0000:a0:02.0" pci_type="0302 [10de:0000] [0000:0000] 00" pci_link_speed="31.5"/>
          <object type="PCIDev" pci_busid="0000:a0:03.0" pci_type="0207 [15b3:0000] [0000:0000] 00" pci_link_speed="31.5">
            <object type="OSDev" name="ib3" osdev_type="2"/>
            <object type="OSDev" name="mlx5_3" osdev_type="3">
              <info name="Port1State" value="4"/>
              <info name="Port1Rate" value="200 Gb/sec"/>
            </object>
          </object>
        </object>
        <object type="PCIDev" subtype="NVSwitch" pci_busid="0000:80:03.0" pci_type="0680 [10de:1af1] [0000:0000] 00" pci_link_speed="1.0"/>
      </object>
    </object>
    <object type="OSDev" name="docker0" osdev_type="2"/>
  </object>
</topology>
