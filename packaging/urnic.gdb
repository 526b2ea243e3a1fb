# Keeps urnic's threads running while gdb has stopped the program, so that the card goes on answering its peers.
#
#   urnic run -- gdb -ix /usr/share/urnic/urnic.gdb --args PROGRAM...
#   gdb -ix /usr/share/urnic/urnic.gdb -p PID

# A breakpoint stops only the thread that reaches it. `interrupt -a` and `continue -a` act on all.
set non-stop on
# A prompt for the next page would hold every thread up.
set pagination off

# Attaching and `interrupt -a` stop urnic's threads too, so let them go on.
python
import gdb


def urnic_resume():
    selected = gdb.selected_thread()
    for inferior in gdb.inferiors():
        for thread in inferior.threads():
            if thread.ptid in urnic_paused and thread.is_valid() and thread.is_stopped():
                gdb.execute("thread apply %d.%d -q continue &" % (inferior.num, thread.num), to_string=True)
    urnic_paused.clear()
    if selected and selected.is_valid():
        selected.switch()


def urnic_is_ours(thread):
    return thread.name in ("urnic", "urnic-control", "urnic-arp", "urnic-netlink")


# A thread of urnic's that has reached a breakpoint or has had a fault stays stopped.
def urnic_on_stop(event):
    thread = event.inferior_thread
    is_interrupt = getattr(event, "stop_signal", "0") in ("0", "SIGSTOP", "SIGINT")
    if thread and urnic_is_ours(thread) and is_interrupt and not isinstance(event, gdb.BreakpointEvent):
        urnic_paused.add(thread.ptid)
        gdb.post_event(urnic_resume)


urnic_paused = set()
gdb.events.stop.connect(urnic_on_stop)
end
