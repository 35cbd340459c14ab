<?xml version="1.0"?>
<!DOCTYPE resource-agent SYSTEM "ra-api-1.dtd">
<!-- SPDX-License-Identifier: GPL-2.0 -->
<resource-agent name="lun">
<version>1.1</version>
<longdesc lang="en">
Serves a disk over the SCSI RDMA Protocol. Run it as a promotable clone, and promote it where the
disk is. The other node offers the same LUN in ALUA's state standby. Persistent reservations with
APTPL move with the disk.
</longdesc>
<shortdesc lang="en">A LUN of the SRP target</shortdesc>

<parameters>
<parameter name="path" required="1" unique="1">
<longdesc lang="en">
The file or the block device, which only the promoted node needs to have. It is never created.
</longdesc>
<shortdesc lang="en">The disk</shortdesc>
<content type="string"/>
</parameter>

<parameter name="size" required="1">
<longdesc lang="en">
The LUN's size, such as 500G. A block device must have just that size, and a file at least that.
</longdesc>
<shortdesc lang="en">Its size</shortdesc>
<content type="string"/>
</parameter>

<parameter name="serial" required="1" unique="1">
<longdesc lang="en">
The serial number, from which the LUN's WWN is made. Take it from uuidgen, and never change it.
</longdesc>
<shortdesc lang="en">A UUID</shortdesc>
<content type="string"/>
</parameter>

<parameter name="lun" required="1">
<longdesc lang="en">
From 1 to 16383. No other disk of either node may have it.
</longdesc>
<shortdesc lang="en">The LUN's number</shortdesc>
<content type="integer"/>
</parameter>

<parameter name="hosts" required="1">
<longdesc lang="en">
The IP addresses, GUIDs, GIDs or port IDs of the hosts, with blanks or commas between them.
</longdesc>
<shortdesc lang="en">Who gets the LUN</shortdesc>
<content type="string"/>
</parameter>

<parameter name="ports" required="1">
<longdesc lang="en">
Such as "mlx5_0/1 mlx5_0/2". Reservation keys move from each port to the one in the same place
of the other node's list.
</longdesc>
<shortdesc lang="en">The RDMA ports</shortdesc>
<content type="string"/>
</parameter>

<parameter name="directory">
<longdesc lang="en">
A directory on ext4, XFS or btrfs that moves with the disk. By default that of the file. A block
device needs this parameter.
</longdesc>
<shortdesc lang="en">Where reservations are kept</shortdesc>
<content type="string"/>
</parameter>

<parameter name="stuck_after">
<longdesc lang="en">
Once a command has waited this long for the disk, monitor, demote and stop fail.
</longdesc>
<shortdesc lang="en">When the disk counts as stuck</shortdesc>
<content type="time" default="60s"/>
</parameter>
</parameters>

<actions>
<action name="start" timeout="90s"/>
<action name="promote" timeout="90s"/>
<action name="demote" timeout="90s"/>
<action name="stop" timeout="90s"/>
<action name="monitor" timeout="60s" interval="30s" role="Promoted"/>
<action name="monitor" timeout="60s" interval="60s" role="Unpromoted"/>
<action name="validate-all" timeout="30s"/>
<action name="meta-data" timeout="30s"/>
</actions>
</resource-agent>
